"""The endoscope's route, its ultrasound view, and needle paths to a target."""
