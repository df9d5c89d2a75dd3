import numpy as np
from scipy.special import softmax

import jnd
from cases import call, family_tests, floats, ints, normal, uniform, variant_tests
from jnd import contrib

VARIANCES = np.array([0.1, 0.1, 0.2, 0.2])


def boxes(count, seed=0):
    corner = uniform(count, 2, low=0, high=0.4, seed=seed)
    return np.hstack([corner, corner + uniform(count, 2, low=0.3, high=0.6, seed=seed + 1)])


def detections(count):
    return floats(np.column_stack([np.arange(count) % 2, uniform(count), boxes(count)]))


def iou(a, b):
    shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


def ious(first, second):
    return np.array([[iou(a, b) for b in second] for a in first], float)


def centred(box):
    return np.hstack([(box[..., :2] + box[..., 2:]) / 2, box[..., 2:] - box[..., :2]])


def offsets(box, anchor):
    (centre, size), (start, unit) = (np.split(centred(b), 2, -1) for b in (box, anchor))
    return np.hstack([(centre - start) / unit, np.log(size / unit)])


def survivors(rows, limit, by_class=False):
    kept = []
    for row in sorted(rows, key=lambda row: -row[1]):
        if all(iou(row[2:], k[2:]) <= limit for k in kept if not by_class or k[0] == row[0]):
            kept.append(row)
    return np.reshape(kept, (-1, 6)).astype(float)


def filled(rows, count):
    return np.pad(rows, [(0, count - len(rows)), (0, 0)], constant_values=-1)


def matched(scores, threshold, most=np.inf):
    columns, rows = (np.full(n, -1.0) for n in scores.shape)
    for i, j in sorted(np.ndindex(scores.shape), key=lambda at: -scores[at]):
        if scores[i, j] > threshold and columns[i] == rows[j] == -1 and (rows >= 0).sum() < most:
            columns[i], rows[j] = j, i
    return columns, rows


def priors(height, width, shapes):
    halves = np.array([[s * r**0.5 * height / width, s / r**0.5] for s, r in shapes]) / 2
    centres = [[(j + 0.5) / width, (i + 0.5) / height] for i, j in np.ndindex(height, width)]
    return np.array([[[*(c - half), *(c + half)] for c in centres for half in halves]])


def targets(negatives=None):
    overlap = ious(ANCHORS, OBJECTS[:2, 1:])
    paired = matched(overlap, 0)[0].astype(int)
    positive = (paired >= 0) | (overlap.max(1) > 0.5)
    chosen = OBJECTS[np.where(paired >= 0, paired, overlap.argmax(1))]
    classes = np.where(positive, chosen[:, 0] + 1, 0)
    if negatives is not None:
        order = [i for i in softmax(LOGITS[0], 0)[0].argsort() if not positive[i]]
        classes[order[negatives:]] = -1
    mask = np.repeat(positive, 4) * 1.0
    moves = (offsets(chosen[:, 1:], ANCHORS) / VARIANCES).ravel() * mask
    return moves[None], mask[None], classes[None]


def detected(by_class):
    scores = softmax(LOGITS[0], 0)[1:]
    rows = np.column_stack([scores.argmax(0), scores.max(0), MOVED])[np.argsort(-scores.max(0))]
    rows[~np.isin(rows[:, 1], survivors(rows, 0.5, by_class)[:, 1]), 0] = -1
    return rows[None]


def proposals(scores, moves):
    """Four boxes for each 32 x 48 image, from one 32 x 32 anchor a cell whose corners move."""
    found = []
    for n in range(len(scores)):
        rows = []
        for i, j in np.ndindex(2, 3):
            box = np.array([-8, -8, 23, 23]) + 16 * np.array([j, i, j, i]) + moves[n, :, i, j]
            rows.append(np.r_[n, scores[n, 1, i, j], box.clip(0, [47, 31] * 2) + LAST_PIXEL])
        found.extend(np.resize(survivors(rows, 0.3), (4, 6)))
    found = np.array(found)
    return np.column_stack([found[:, 0], found[:, 2:] - LAST_PIXEL]), found[:, 1:2]


def proposal(images):
    scores, moves = uniform(images, 2, 2, 3), normal(images, 4, 2, 3)
    arrays = scores, moves, floats([[32, 48, 1]] * images)
    case = call(contrib.MultiProposal, *arrays, 6, 4, 0.3, 4, 2.0, 1.0, 16, True, True)
    return case, proposals(scores, moves)


LAST_PIXEL = np.array([0, 0, 1, 1])
ANCHORS, MOVED, ROWS, MANY = boxes(8), boxes(8, seed=2), detections(8), detections(600)
OBJECTS = floats([[1, 0.1, 0.1, 0.5, 0.6], [0, 0.4, 0.3, 0.9, 0.8], [-1] * 5])
LOGITS, SCORES, MOVES = normal(1, 3, 8), uniform(3, 4), floats(offsets(MOVED, ANCHORS))
SIGNS, NAN_SCORE = floats([[1, -1, 0, 1] * 2]), floats([[0, np.nan, 0, 0, 1, 1]])
ENCODED = SIGNS, ints([range(8)]), ANCHORS[None], MOVED[None], floats([0] * 4), floats(VARIANCES)
TARGETS = ANCHORS[None], OBJECTS[None], LOGITS
PREDICTIONS = softmax(LOGITS, 1), floats(MOVES / VARIANCES).reshape(1, 32), ANCHORS[None]
POSITIVE = np.repeat(SIGNS[..., None] > 0, 4, 2) * 1.0
ONE_IMAGE, TWO_IMAGES = proposal(1), proposal(2)

CASES = [
    call(contrib.box_iou, ANCHORS, MOVED[:3]).gives(ious),
    call(contrib.box_encode, *ENCODED).gives(
        (MOVES / VARIANCES * POSITIVE, POSITIVE), transforms=False
    ),
    call(contrib.box_decode, MOVES[None], centred(ANCHORS)[None]).gives(MOVED[None]),
    call(contrib.box_nms, ROWS).gives(filled(survivors(ROWS, 0.5), 8), transforms=False),
    call(contrib.bipartite_matching, SCORES, threshold=0.3).matches(matched, transforms=False),
    call(contrib.MultiBoxPrior, normal(1, 1, 2, 3), (0.5, 0.2), (1, 4)).gives(
        priors(2, 3, [(0.5, 1), (0.2, 1), (0.5, 4)]), transforms=False
    ),
    call(contrib.MultiBoxTarget, *TARGETS).gives(targets(), transforms=False),
    call(contrib.MultiBoxDetection, *PREDICTIONS).gives(detected(True), transforms=False),
    ONE_IMAGE[0].gives(ONE_IMAGE[1], transforms=False),
]

VARIANTS = [
    call(contrib.box_iou, centred(ANCHORS), centred(MOVED), "center").gives(ious(ANCHORS, MOVED)),
    call(contrib.box_encode, *ENCODED).gives((MOVES / VARIANCES * POSITIVE, POSITIVE)),
    call(contrib.box_nms, MANY, 0.7).gives(filled(survivors(MANY, 0.7), 600)),
    call(contrib.box_nms, ROWS[None], 0.3, id_index=0).gives(
        filled(survivors(ROWS, 0.3, True), 8)[None], grad=False
    ),
    call(contrib.box_nms, ROWS, 0.3, 0.4, id_index=0, background_id=0).gives(
        filled(survivors(ROWS[(ROWS[:, 0] > 0) & (ROWS[:, 1] > 0.4)], 0.3), 8), grad=False
    ),
    call(contrib.box_nms, ROWS, 1.0, topk=3).gives(filled(survivors(ROWS, 1)[:3], 8)),
    call(contrib.bipartite_matching, SCORES, True, 0.8, 2).gives(matched(-SCORES, -0.8, 2)),
    call(contrib.MultiBoxPrior, normal(1, 1, 2, 2), 0.9, clip=True).gives(
        priors(2, 2, [(0.9, 1)]).clip(0, 1)
    ),
    call(contrib.MultiBoxTarget, *TARGETS, 0.5, -1, 0.01, 0.5, 2).gives(targets(2), grad=False),
    call(contrib.MultiBoxDetection, *PREDICTIONS, force_suppress=True).gives(
        detected(False), grad=False
    ),
    TWO_IMAGES[0].gives(TWO_IMAGES[1], grad=False),
]

REFUSALS = [
    (call(contrib.box_iou, ROWS, ANCHORS), jnd.ShapeError, "last axis must have size 4"),
    (call(contrib.box_encode, SIGNS, ints([[8] * 8]), *ENCODED[2:]), jnd.BoundsError, "is 8"),
    (call(contrib.box_nms, ANCHORS), jnd.BoundsError, "but data has 4"),
    (call(contrib.box_nms, NAN_SCORE, topk=0), jnd.ArgumentError, "cannot be ranked"),
    (call(contrib.bipartite_matching, SCORES), jnd.ArgumentError, "threshold is missing"),
    (call(contrib.MultiBoxPrior, normal(1, 1, 2, 2), -1.0), jnd.ArgumentError, "sizes is -1"),
]

test_result, test_refusal = family_tests(CASES, REFUSALS)
test_variant = variant_tests(VARIANTS)
