"""Tables in and out: sources, file formats, and values written as text."""
