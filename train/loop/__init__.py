"""From options to a trained model: recipes, the trainer and the run's folder."""
