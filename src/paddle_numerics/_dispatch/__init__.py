"""What every public function does with its arguments: check, choose a path, deliver."""
