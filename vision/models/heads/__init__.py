"""From feature maps to scored boxes."""
