"""What a table of events means: the role of each column, and the weight of each row."""
