"""The Prefect flows. Start with retrain.py, which shows a whole retrain."""
