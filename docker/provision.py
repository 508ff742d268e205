"""Create the stack's databases and its bucket, where they are missing. Connections come from the environment."""

import boto3
import psycopg
from psycopg.sql import SQL, Identifier

DATABASES = ("mlflow", "mlflow_auth", "prefect")
BUCKET = "recsys"

with psycopg.connect(dbname="postgres", autocommit=True) as connection:
    present = {name for (name,) in connection.execute("SELECT datname FROM pg_database")}
    for name in set(DATABASES) - present:
        connection.execute(SQL("CREATE DATABASE {}").format(Identifier(name)))

storage = boto3.client("s3")
if BUCKET not in {bucket["Name"] for bucket in storage.list_buckets()["Buckets"]}:
    storage.create_bucket(Bucket=BUCKET)
