"""Times the page of a generated run of a million steps on 64 ranks against a short run's."""
