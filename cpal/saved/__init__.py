"""Saved models: one file format and one `Predictor`, for a job, an `ActiveLearner` and a labelling project."""
