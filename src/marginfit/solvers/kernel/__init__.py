"""The dual solver behind every kernel machine."""
