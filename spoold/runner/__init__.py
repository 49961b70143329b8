"""One attempt's processes, and the formats of results and output. Standard library only."""
