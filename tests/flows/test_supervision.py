import pytest
from projects import EVENTS
from servers import save_webhook_block

from recsys.errors import RecsysError
from recsys.flows.supervision import alert


def test_an_alert_reaches_every_block_that_works_and_holds_no_password(project, webhook, caplog):
    blocks = [save_webhook_block("broken", f"{webhook.url}/broken/t0ken"), "slack-webhook/missing", "nonsense"]
    alert([*blocks, save_webhook_block("team", webhook.url)], "Failed", "Cannot reach postgresql://me:hunter2@db/shop")
    assert webhook.received == [{"subject": "Failed", "body": "Cannot reach postgresql://me:***@db/shop"}] * 2
    warnings = [record.getMessage() for record in caplog.records if record.name == "recsys.flows.supervision"]
    assert [name in warning for name, warning in zip(blocks, warnings, strict=True)] == [True] * 3
    assert "t0ken" not in "".join(warnings)


@pytest.mark.parametrize("filler", ["x", "\N{CLAPPER BOARD}"])
def test_a_long_alert_keeps_its_start_and_fits_discord(project, webhook, filler):
    alert([save_webhook_block("team", webhook.url)], "Version 7 was refused", f"NDCG fell. {filler * 3000}")
    (message,) = webhook.received
    assert 1800 < len(f"{message['subject']}\r\n{message['body']}".encode("utf-16-le")) / 2 <= 2000
    assert message["body"].startswith(f"NDCG fell. {filler}")
    assert message["body"].endswith("has the rest.")


def test_a_scheduled_run_tells_of_stale_data_and_of_its_failure(project, webhook):
    block = save_webhook_block("team", webhook.url)
    project.configure(f"alerts = ['{block}']\n[checks]\nmax_event_age_days = 1\nsuites = ['ours.json']")
    (project.folder / "ours.json").write_text(
        '{"expectations": [{"type": "expect_table_row_count_to_equal", "kwargs": {"value": 1}}]}'
    )
    with pytest.raises(RecsysError, match="Found 500"):
        project.retrain(project.export(EVENTS[:500]), scheduled=True)
    stale, failure = webhook.received
    assert (stale["subject"], failure["subject"]) == ("recsys is stale", "The retrain flow failed")
    assert "The newest event" in stale["body"]
    assert "Found 500" in failure["body"]
