"""Where the values come from that the user has not given: recipes, presets and rules."""
