"""Finds which barcode a read bears, and where it ends."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from random import Random

from ...ext.edits import MAX_PATTERN, Patterns
from ..calls import Barcode
from ..support.fastx import reverse_complement
from .adapters import LIGATION, RAPID
from .kits import End, Kit

FLANK_BASES = 10
"""This much of each flank is matched with the barcode, which pins down where it lies."""
LEADS = ((0.24, 3), (0.28, 5))
"""Up to each share of edits, the lead over the next barcode that is needed."""
BARCODE_ERROR = 0.3
"""Past this share of edits in the barcode itself, good flanks do not lessen the lead needed."""
FLANK_ERROR = 0.35
LEAST_RIVALS = 12
"""A lead over few rivals is easily had by chance, so a smaller kit is made up with decoys."""
CHANCE_BASES = 18
"""A perfect match of this many bases is no accident in a read's middle. An edit costs 3 more."""
TELLING_FLANKS = 14
"""With fewer bases of flank, a barcode in mid-read cannot be found by its flanks."""
ADAPTER_END = LIGATION[-7:]
"""Some kits' outer flank starts with these bases, which go when the adapter is trimmed."""


Name = tuple[str, str]
"""A kit's name, and that of one of its barcodes."""


@dataclass(slots=True)
class Classification:
    barcode: Barcode | None = None
    score: float = 0.0
    front: int = 0
    rear: int = 0
    """How many bases at each end are the barcode's, with its flanks and all outside them."""
    seen: frozenset[Name] = frozenset()
    """The barcodes that an end points to, whatever came of it."""
    sure: bool = False
    """Whether an end's barcode is beyond doubt."""


@dataclass(slots=True)
class _Match:
    mark: int
    score: float
    length: int
    sure: bool


@dataclass(frozen=True)
class _Layout:
    """What lies round the barcode at one end."""

    end: End
    left: str
    right: str
    """The parts of the outer and inner flank that are matched with the barcode."""
    rest: Patterns | None
    """The inner flank beyond `right`."""

    @cached_property
    def blank(self) -> Patterns:
        """What is matched, with any barcode."""
        return Patterns([self.left + self._gap + self.right])

    @property
    def _gap(self) -> str:
        return "N" * min(map(len, self.end.barcodes.values()))

    @classmethod
    def of(cls, end: End, outer_pad: int | None, inner_pad: int | None) -> "_Layout":
        pads = [(outer_pad, end.outer), (inner_pad, end.inner)]
        room = MAX_PATTERN - max(map(len, end.barcodes.values()))
        room -= sum(min(pad or 0, len(flank)) for pad, flank in pads)
        usual = min(FLANK_BASES, room // max([outer_pad, inner_pad].count(None), 1))
        left, right = (min(usual if pad is None else pad, len(flank)) for pad, flank in pads)
        rest = end.inner[right:][-MAX_PATTERN:]
        outer = end.outer[len(end.outer) - left :]
        return cls(end, outer, end.inner[:right], Patterns([rest]) if rest else None)

    @property
    def frame(self) -> str:
        """The flanks, round any barcode."""
        outer = self.end.outer[-((MAX_PATTERN - len(self._gap)) // 2) :]
        return (outer + self._gap + self.end.inner)[:MAX_PATTERN]


def _known_bases(pattern: str) -> int:
    return len(pattern) - pattern.count("N")


def _decoys(barcodes: list[str], count: int) -> Iterator[str]:
    """Shuffled barcodes, each too far from the real ones to be taken for one."""
    random, real = Random(0), Patterns(barcodes)
    shuffled = (
        "".join(sorted(bases, key=lambda _: random.random()))
        for bases in islice(cycle(barcodes), 50 * count)
    )
    far = (bases for bases in shuffled if real.nearest(bases)[1] >= max(0.4 * len(bases), 4))
    return islice(far, count)


class Classifier:
    """Reports only `barcodes`. The kit's others still compete, so that a stray one is not taken
    for the nearest that was listed.

    A mark is what one end can show: a barcode in its flanks. Samples may share one, and are then
    told apart by the pair. Several kits compete as one, and must have the same scoring.
    """

    def __init__(
        self, kits: Sequence[Kit], barcodes: Sequence[Barcode], both_ends: bool = False
    ) -> None:
        self._scoring, self._rear_only = kits[0].scoring, kits[0].rear_only
        self._both_ends = both_ends
        leads = self._scoring.min_barcode_penalty_dist, self._scoring.min_separation_only_dist
        self._least_lead = max(min(leads), 1)
        self._listed = {(barcode.kit, barcode.name): barcode for barcode in barcodes}
        pads = self._scoring.flank_left_pad, self._scoring.flank_right_pad
        pads = pads[::-1] if self._rear_only else pads
        by_kit = {kit.name: [_Layout.of(end, *pads) for end in kit.ends] for kit in kits}
        layouts = [layout for own in by_kit.values() for layout in own]
        ends = [layout.end for layout in layouts]
        numbers: dict[str, int] = {}
        self._layouts: list[_Layout] = []

        def mark_of(layout: _Layout, bases: str) -> int:
            number = numbers.setdefault(layout.left + bases + layout.right, len(numbers))
            self._layouts += [layout] * (number == len(self._layouts))
            return number

        marks = {
            (kit, name): [mark_of(layout, layout.end.barcodes[name]) for layout in own]
            for kit, own in by_kit.items()
            for name in own[0].end.barcodes
        }
        self._rear_marks = {
            mark for own in marks.values() if len(own) > 1 or self._rear_only for mark in own
        }
        for layout in layouts:
            own = list(dict.fromkeys(layout.end.barcodes.values()))
            for bases in _decoys(own, max(LEAST_RIVALS - len(own), 0)):
                mark_of(layout, bases)
        owners: list[set[Name]] = [set() for _ in numbers]
        for name, own_marks in marks.items():
            for mark in own_marks:
                owners[mark].add(name)
        self._owners = list(map(frozenset, owners))
        self._pairs = {frozenset(own_marks): name for name, own_marks in marks.items()}
        # The same sample's mark at the other end is no rival.
        self._twins = list(range(len(numbers)))
        for first, last in ((own[0], own[-1]) for own in marks.values()):
            if owners[first] == owners[last]:
                self._twins[first], self._twins[last] = last, first
        self._patterns, self._lengths = Patterns(list(numbers)), list(map(len, numbers))
        self._frames = list(dict.fromkeys(layout.frame for layout in layouts))
        joints = [*self._frames, LIGATION, RAPID]
        self._inside = Patterns([*joints, *map(reverse_complement, joints)])
        self._joint_edits = 2 * [self._most_edits(joint) for joint in joints]
        flanks = (flank for end in ends for flank in (end.outer, end.inner) if flank)
        self._flanks = {flank: Patterns([flank[:MAX_PATTERN]]) for flank in flanks}

    def _most_edits(self, joint: str) -> int:
        """With more, a flanked barcode or an adapter in mid-read is not worth a closer look."""
        known = _known_bases(joint)
        if joint not in self._frames:
            return (known - CHANCE_BASES + 2) // 3
        if (least := self._scoring.midstrand_flank_score) is not None:
            scores = (edits for edits in range(known + 1) if known and 1 - edits / known >= least)
            return max(scores, default=-1)
        return MAX_PATTERN if known < TELLING_FLANKS else known // 4

    def _needed_lead(self, edits: int, error: float) -> int:
        rules = self._scoring
        least, sure = rules.min_barcode_penalty_dist, rules.min_separation_only_dist
        if rules.max_barcode_penalty is not None:
            return least if edits <= rules.max_barcode_penalty else sure
        for most, lead in LEADS:
            if error <= most:
                return lead - LEADS[0][1] + least
        return sure

    def _flank_score(self, layout: _Layout, text: str, start: int, stop: int) -> float:
        """`start` and `stop` bound the barcode, to within a few bases."""
        outer, inner = layout.end.outer, layout.end.inner
        places = (
            (outer, text[max(start - len(outer) * 5 // 4 - 3, 0) : max(start + 3, 0)]),
            (inner, text[max(stop - 3, 0) : stop + len(inner) * 5 // 4 + 3]),
        )
        edits = sum(self._flanks[flank].nearest(near)[1] for flank, near in places if flank)
        return 1 - edits / max(sum(min(len(flank), MAX_PATTERN) for flank, _ in places), 1)

    def _match(self, text: str, window: int) -> _Match | None:
        """`text` is read inwards from an end."""
        text, rules = ADAPTER_END + text, self._scoring
        near = text[: len(ADAPTER_END) + window]
        mark, edits, length, lead = self._patterns.nearest(near, self._twins, self._least_lead)
        if lead < self._least_lead:
            return None
        error, layout = edits / self._lengths[mark], self._layouts[mark]
        if lead < self._needed_lead(edits, error) or not self._owners[mark]:
            return None
        sure, begin = lead >= rules.min_separation_only_dist, length - self._lengths[mark]
        if not sure and rules.max_barcode_penalty is None:
            flank_edits = layout.blank.nearest(text[max(begin - 5, 0) : length + 5])[1]
            size = self._lengths[mark] - len(layout.left + layout.right)
            if edits - flank_edits > BARCODE_ERROR * size:
                return None
        start = begin + len(layout.left)
        outside = start - len(layout.end.outer) - len(ADAPTER_END)
        if rules.barcode_end_proximity is not None and outside > rules.barcode_end_proximity:
            return None
        if rules.min_flank_score and rules.min_flank_score > self._flank_score(
            layout, text, start, length - len(layout.right)
        ):
            return None
        if layout.rest:
            size = len(layout.end.inner) - len(layout.right)
            _, rest_edits, rest_end, _ = layout.rest.nearest(
                text[length : length + size * 5 // 4 + 2]
            )
            length += rest_end if rest_edits <= FLANK_ERROR * size else size * 3 // 4
        return _Match(mark, 1 - error, max(length - len(ADAPTER_END), 0), sure)

    def _is_joined(self, middle: str) -> bool:
        """Whether an adapter or a barcode shows that another molecule begins or ends here."""
        distances, ends = self._inside.search(middle)
        for number, edits in enumerate(distances):
            if edits > self._joint_edits[number]:
                continue
            flipped, which = divmod(number, len(distances) // 2)
            if which >= len(self._frames) or self._scoring.midstrand_flank_score is not None:
                return True
            # A flank may be a primer, and so belong in the read: only a barcode is proof.
            near = middle[max(ends[number] - MAX_PATTERN - 10, 0) : ends[number] + 10]
            near = middle if _known_bases(self._frames[which]) < TELLING_FLANKS else near
            mark, edits, _, _ = self._patterns.nearest(
                reverse_complement(near) if flipped else near
            )
            if 3 * edits <= self._lengths[mark] - CHANCE_BASES:
                return True
        return False

    def _sample(self, matches: list[_Match]) -> Name | None:
        if len(matches) > 1 and (name := self._pairs.get(frozenset([m.mark for m in matches]))):
            return name
        owners = self._owners[matches[0].mark]
        alone = len(owners) == 1 and owners == self._owners[matches[-1].mark]
        return next(iter(owners)) if alone else None

    def __call__(self, sequence: str) -> Classification:
        front = rear = None
        ahead, behind = self._scoring.front_barcode_window, self._scoring.rear_barcode_window
        if not self._rear_only:
            front = self._match(sequence[: 2 * ahead], ahead)
        if self._rear_marks:
            rear = self._match(reverse_complement(sequence[-2 * behind :]), behind)
            rear = rear if rear and rear.mark in self._rear_marks else None
        if not (matches := [match for match in (front, rear) if match]):
            return Classification()
        seen = self._owners[matches[0].mark] | self._owners[matches[-1].mark]
        sure, name = matches[0].sure or matches[-1].sure, self._sample(matches)
        if not name and front and rear and front.sure != rear.sure:
            # Two clear barcodes make a chimera, but a marginal one does not unseat a clear one.
            front, rear = (front, None) if front.sure else (None, rear)
            name = self._sample(matches := [match for match in matches if match.sure])
        start, rest = front.length if front else 0, rear.length if rear else 0
        if (
            name is None
            or name not in self._listed
            or (self._both_ends and len(matches) < 2)
            or self._is_joined(sequence[start or ahead : max(len(sequence) - (rest or behind), 0)])
        ):
            return Classification(seen=seen, sure=sure)
        score = max(matches[0].score, matches[-1].score)
        return Classification(self._listed[name], score, start, rest, seen, sure)
