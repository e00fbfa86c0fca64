"""Run folders and experiments in; tables and pictures out."""
