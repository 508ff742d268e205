"""Building blocks of the methods: those that several share, and those with a job of their own."""
