"""The commands that build and query two stores. They run unchanged with d97acb4 and with today's code.

The `video` store holds zero-shot predictions, reviews, and a model with a prior that `nightly` trained on
those reviews. The `tables` store holds a promoted model, and the models of the three companions.
"""

import json
import shutil
import urllib.request

import pyarrow as pa

from kndar import api

SETTINGS = api.load_settings([], ["train.trees=10", "identity.epochs=1", "gaze.epochs=1", "gaze.size_px=64"])
# These columns hold a run id, a URI and an English message, and not results.
IGNORED_COLUMNS = {"run", "probabilities", "reason"}


def build_stores(datasets, stores, add_reviews):
    """Run each command that writes to a store. `add_reviews(dataset, store)` saves review decisions."""
    video, tables = datasets / "video", datasets / "tables"
    api.predict(video, out=stores / "video")
    add_reviews(video, stores / "video")
    api.nightly(video, out=stores / "video", settings=SETTINGS)
    api.nightly(tables, out=stores / "tables", settings=SETTINGS)
    api.teach_gestures(tables, out=stores / "tables")
    api.fit_identity(tables, out=stores / "tables", settings=SETTINGS)
    api.enrol(tables, out=stores / "tables", settings=SETTINGS)
    api.train_gaze(datasets / "gaze", out=stores / "tables", settings=SETTINGS)


def post_reviews(dataset, store):
    """Save one decision of each type through the HTTP interface of d97acb4, which is not documented."""
    prediction = api.predict(dataset, out=store)
    events = prediction.events.to_pylist()
    decisions = []
    for event in events:
        predicted = [event["class_id"], event["start_s"], event["end_s"]]
        decisions.append({**event, "review": "confirmed", "predicted": predicted})
    decisions[0] |= {"review": "corrected", "end_s": events[0]["end_s"] - 0.5}
    decisions[1] |= {"review": "rejected"}
    decisions.append({**events[0], "review": "added", "start_s": 11, "end_s": 13})
    for recording in prediction.recordings.to_pylist():
        span = {"start_s": 0, "end_s": recording["duration_s"]}
        decisions.append({**recording, **span, "review": "clean", "class_id": 0})
    with api.review(dataset, out=store) as server:
        for index, decision in enumerate(decisions):
            url = server.url.replace("/?", f"/verdict?video={decision['video_id']}&")
            body = json.dumps(decision | {"id": str(index), "subject": str(index)}).encode()
            request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
            urllib.request.urlopen(request).close()


def select_fields(result, *names):
    """Return the fields `names` of a command's result as JSON values. A table becomes a list of rows."""
    fields = {}
    for name in names:
        value = getattr(result, name)
        if isinstance(value, pa.Table):
            value = value.drop_columns(list(IGNORED_COLUMNS.intersection(value.column_names))).to_pylist()
        fields[name] = value
    return json.loads(json.dumps(fields, default=str))


def select_prediction(prediction):
    return select_fields(prediction, "model", "events", "recordings", "rates", "metrics", "extracted")


def predict_zero_shot(datasets, stores):
    return select_prediction(api.predict(datasets / "video", out=stores / "video", model="starter"))


def predict_with_prior(datasets, stores):
    [model] = api.list_models(out=stores / "video").models
    return select_prediction(api.predict(datasets / "video", out=stores / "video", model=model.id))


def predict_with_promoted_model(datasets, stores):
    return select_prediction(api.predict(datasets / "tables", out=stores / "tables"))


def train_with_prior(datasets, stores):
    result = api.train(datasets / "video", out=stores / "video", settings=SETTINGS)
    return select_fields(result, "model", "extracted")


def export_events(datasets, stores):
    result = api.export(datasets / "video", out=stores / "video", format="label-studio")
    [tasks] = (stores / "video").glob("exports/*/tasks.json")
    predictions = [task["predictions"] for task in json.loads(tasks.read_text())]
    return select_fields(result, "extracted") | {"predictions": predictions}


def repeat_nightly(datasets, stores):
    results = {}
    for name in ("video", "tables"):
        night = api.nightly(datasets / name, out=stores / name, settings=SETTINGS)
        results[name] = select_fields(night, "action", "model", "predicted", "prediction", "extracted")
        results[name]["rates"] = api.read_table(night.rates_uri).to_pylist()
    return results


def list_models(datasets, stores):
    models = [model for name in ("video", "tables") for model in api.list_models(out=stores / name).models]
    names = ("id", "current", "created_at", "drivers", "recordings", "tuning_overlap", "gate", "settings")
    return [select_fields(model, *names) for model in models]


def count_gestures(datasets, stores):
    result = api.count_gestures(datasets / "tables", out=stores / "tables")
    return select_prediction(result) | select_fields(result, "counts")


def identify_drivers(datasets, stores):
    result = api.identify(datasets / "tables", out=stores / "tables")
    windows = api.read_table(result.windows).to_pylist()
    return select_fields(result, "model", "identities", "metrics", "extracted") | {"windows": windows}


def predict_gaze(datasets, stores):
    result = api.predict_gaze(datasets / "gaze/images/0.jpg", out=stores / "tables")
    return select_fields(result, "model", "looks")


QUERIES = (
    predict_zero_shot,
    predict_with_prior,
    predict_with_promoted_model,
    train_with_prior,
    export_events,
    repeat_nightly,
    list_models,
    count_gestures,
    identify_drivers,
    predict_gaze,
)


def record_release(root):
    """Build `root/stores`, and save what each query returns from a copy of it in `root/expected.json`."""
    build_stores(root / "datasets", root / "stores", post_reviews)
    expected = {}
    for query in QUERIES:
        stores = shutil.copytree(root / "stores", root / "copies" / query.__name__)
        expected[query.__name__] = query(root / "datasets", stores)
    shutil.rmtree(root / "copies")
    (root / "expected.json").write_text(json.dumps(expected, indent=1))
