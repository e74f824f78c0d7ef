"""Running a team on a file of cases, and scoring what it did."""
