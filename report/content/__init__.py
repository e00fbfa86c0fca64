"""What a report says, as records, curves and sentences that any medium can show."""
