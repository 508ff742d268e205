from hypothesis import HealthCheck, settings
from servers import postgres_url, s3_bucket  # noqa: F401

import recsys  # noqa: F401  (turns off the dependencies' telemetry before a test imports one)

settings.register_profile(
    "seeded", derandomize=True, max_examples=40, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
