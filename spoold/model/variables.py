"""What commands look for in their environment. It is apart from `launch`, which few need."""

# Each process of an attempt has this variable, whose value no other attempt shares.
TOKEN_VARIABLE = "SPOOLD_TOKEN"
