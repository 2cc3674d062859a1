"""What the pages refuse, on both databases."""

import pytest
from sqlalchemy import delete, update

from farm import Farm
from farm.spec.build import Check
from farm.spec.errors import UnavailableError
from farm.spec.jobs import sha256
from farm.spec.request import Model
from farm.spec.verdict import Finding
from farm.store.database import Store
from farm.store.tables import artifacts, batches, blobs
from farm.store.verdicts import put_findings
from tests.support.services import free_port
from tests.support.sweeps import small_model, write_manifest

NET = Model("net", small_model())
U55 = "ethos-u55-128"


@pytest.fixture
def client(farm):
    app = farm.web_app(["Farm.example.com"])
    yield app.test_client()
    app.extensions["library"].close()


def test_it_answers_only_to_its_own_names(client):
    for host in ("localhost:8000", "127.0.0.1", "[::1]:80", "FARM.example.com:443"):
        assert client.get("/", headers={"Host": host}).status_code == 200
    for host in ("example.com", "localhost.example.com", "x.farm.example.com", "localhost:1@example.com", ""):
        for path in ("/", "/results/1/artifact", "/nothing"):
            answer = client.get(path, headers={"Host": host, "X-Forwarded-Host": "localhost"})
            assert (answer.status_code, "--allow-host" in answer.text) == (400, True)


def test_it_cannot_write(client):
    assert client.post("/").status_code == 405
    store = client.application.extensions["library"].store
    with pytest.raises(UnavailableError, match=r"read-?only"), store.write() as db:
        db.execute(delete(batches))


def test_a_role_that_can_only_select_will_do(postgres):
    with Farm(postgres.new_database()) as farm:
        [built] = farm.build(NET, U55)
        with farm.store.write() as db:
            db.exec_driver_sql(
                "CREATE ROLE pages LOGIN PASSWORD 'p'; GRANT SELECT ON ALL TABLES IN SCHEMA public TO pages"
            )
        url = farm.store.url.set(username="pages", password="p").render_as_string(hide_password=False)
    app = Farm(url).web_app()
    with app.extensions["library"]:
        assert app.test_client().get("/queue").status_code == 200
        assert sha256(app.test_client().get("/results/1/artifact").data) == built.artifact


def test_a_download_is_refused_unless_it_is_checked_whole_and_has_not_failed(farm, client):
    def refusal():
        answer = client.get("/results/1/artifact")
        assert answer.status_code == 403
        return answer.text

    def change(statement):
        with farm.store.write() as db:
            db.execute(statement)

    [built] = farm.build(NET, U55)
    data = client.get("/results/1/artifact").data
    assert sha256(data) == built.artifact
    assert client.get("/results/1/source").data == NET.data
    assert "Download" not in client.get("/results/1/report").text

    change(update(artifacts).values(checked=False))
    assert "yet to be checked" in refusal()
    assert "Download the artifact" not in client.get("/results/1").text
    assert len(farm.batches()) == 1
    change(update(artifacts).values(checked=True))

    change(update(blobs).filter_by(sha256=built.artifact).values(data=data[:-1]))
    assert "damaged" in refusal()
    change(update(blobs).filter_by(sha256=built.artifact).values(data=data))

    with farm.store.write() as db:
        put_findings(
            db, built.job, [Finding(built.artifact, "reference", Check("fail", "It is off."), NET.sha256)]
        )
    assert "It is off." in refusal()
    for path in ("/results/1", f"/artifacts/{built.artifact[:8]}"):
        page = client.get(path).text
        assert ("It is off." in page, "Download the artifact" in page) == (True, False)


def test_every_page_shows_unfinished_work_and_turns_down_bad_addresses(farm, client, tmp_path):
    for name in ("r0", "r1"):
        farm.sweep(write_manifest(tmp_path, {"net": NET.data, "empty": b""}), detach=True, name=name)
    for path in (
        "",
        "?name=r0&before=9",
        "runs/2",
        "results/3",
        "changes/1/3",
        "model?name=net",
        "models",
        "queue",
    ):
        assert client.get(f"/{path}").status_code == 200, path
    assert "no worker is running" in client.get("/queue").text
    assert ">net<" in client.get("/search?q=HIMAX").text
    for text in ("%25", "_", "%00", "%ff", "'"):
        assert "No model, target, run or artifact matches" in client.get(f"/search?q={text}").text
    for path in (
        "runs/9",
        f"runs/{2**64}",
        f"results/{2**40}",
        "artifacts/%00",
        "artifacts/ffff",
        "model?name=%00",
    ):
        assert client.get(f"/{path}").status_code == 404, path
    for path in ("?before=x", f"?before={2**64}", "search?q=" + "x" * 2000):
        assert client.get(f"/{path}").status_code == 400, path


def test_a_lost_store_is_named_in_the_log_alone_and_without_its_password(client, caplog):
    library = client.application.extensions["library"]
    library.close()
    library.store = Store(f"postgresql://reader:hunter2@127.0.0.1:{free_port()}/farm")
    answer = client.get("/")
    assert (answer.status_code, "reader" in answer.text) == (503, False)
    assert ("reader" in caplog.text, "hunter2" in caplog.text) == (True, False)
