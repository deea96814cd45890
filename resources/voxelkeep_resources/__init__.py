"""The icon and the report templates."""
