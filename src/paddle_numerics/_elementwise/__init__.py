"""The elementwise family: xlogy, signbit, nextafter and their relatives."""
