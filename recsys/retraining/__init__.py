"""The steps of a retrain that know of the champion: what comes in, the contest, and the records."""
