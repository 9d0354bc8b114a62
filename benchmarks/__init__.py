"""Measurements of accuracy and cost. Speed and memory are ratios within one run."""
