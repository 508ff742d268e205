"""The blend that orders lists."""
