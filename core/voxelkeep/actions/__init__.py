"""The changes that can be made to a study, each as one transaction."""
