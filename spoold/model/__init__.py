"""Tasks, options, batches and the scheduling decision. No I/O, no clock."""
