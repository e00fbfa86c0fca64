"""Reports as one HTML file each, with the style, the script and the data inside."""
