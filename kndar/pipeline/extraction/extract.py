"""The extraction stage: all the features that a plan needs."""

import logging

from kndar.core.errors import InputError
from kndar.pipeline.context import Context
from kndar.pipeline.extraction.extractor import FeatureExtractor
from kndar.pipeline.planning.baselines import list_baseline_requests
from kndar.pipeline.planning.plan import ExtractionPlan
from kndar.pipeline.records import ExtractedFeatures

log = logging.getLogger(__name__)


def extract_features(context: Context, plan: ExtractionPlan) -> ExtractedFeatures:
    """Return the features of every model in `plan`. No table is computed, or attempted, twice.

    Two kinds of request depend on the content of the files, so they follow the first pass: the recordings
    that go to a fallback, and the earlier recordings that a driver's baseline needs. Usually there are none.
    """
    extractor = FeatureExtractor(context, plan.request.dataset)
    extractor.extract(plan.list_required_requests())
    try:
        extractor.extract(plan.list_fallback_requests(extractor.features))
    except InputError as error:  # for example, its weights cannot be downloaded
        log.warning("The zero-shot fallback is unavailable: %s", error)
    assignments = plan.assign_prior(extractor.features) + plan.assign_models(extractor.features)
    while requests := list_baseline_requests(context.store, assignments, extractor.features):
        extractor.extract(requests)
    return extractor.features
