"""What the reporters for experiment trackers share."""
