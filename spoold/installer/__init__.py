"""Setting spoold up as a service where no package has done so."""
