"""Side features: from a table of users or items to a sparse matrix."""
