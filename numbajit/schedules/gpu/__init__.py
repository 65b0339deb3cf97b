"""The schedules for a back end with warps."""
