"""What a table of events means. `roles`, `ids`, `values` and `weights` are the steps of reading one, in order."""
