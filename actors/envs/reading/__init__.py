"""What is read from an environment beside its steps: masks, figures, raw returns and goals."""
