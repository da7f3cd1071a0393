"""Metrics of predicted segments against labels, with confidence intervals."""
