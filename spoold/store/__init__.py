"""The state database. All SQL lives here."""
