"""Whether a challenger may replace the champion: the rules, the evidence for them, and the promotion itself."""
