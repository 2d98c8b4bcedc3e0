"""From tables to models, scores and model files."""
