"""Run folders in; tables, plots, pages and video out."""
