"""Observations and predictions as measures, intervals, trends and accuracies."""
