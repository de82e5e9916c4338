"""One ridge FIR filter for each channel."""

from typing import TYPE_CHECKING

from vsensor_training.kinds.base import Band, Kind, Progress, checked_band

if TYPE_CHECKING:
    from vsensor_training.dataset import Dataset
    from vsensor_training.fir.fitting import FilterFit, Fitted


class Linear(Kind):
    name = "linear"

    band: Band | None = None
    """LO:HI: estimate only these Hz."""

    def fit(self, dataset: Dataset, progress: Progress) -> Fitted:
        return self._linear_fit(dataset, progress).calibrated()

    def _linear_fit(self, dataset: Dataset, progress: Progress) -> FilterFit:
        from vsensor_training.fir.fitting import FilterFit

        band_hz = checked_band(self.band, dataset.rate_hz)
        return FilterFit(self, dataset, self.references_in(dataset), progress, band_hz=band_hz)
