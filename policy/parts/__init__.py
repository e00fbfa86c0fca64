"""The parts of which a network is a chain. Each knows its shapes, passes and export."""
