"""Node problems: monitors that find them, and remedies that act on them."""
