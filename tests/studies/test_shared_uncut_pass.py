"""Below float32, the cells of a job are compared with one uncut pass, which has their very batches."""

from dataclasses import replace

import pytest

from anchoring.errors import UserError
from anchoring.job import Cut
from anchoring.lm.engine.edits import AlignedKnockout
from anchoring.lm.loading.checkpoint import adopt
from anchoring.studies.knockout import measure
from tests.lm.test_decoder import close, literal, some_rows
from tests.tiny import tiny_model


@pytest.fixture(scope="module")
def ran(lab):
    return lab.run("model.dtype=bfloat16", "layers=late", "probe.c=1")


def fresh(ran, tmp_path):
    """The job with only its clean read cached, and the tokens and the rows of each pass that it runs."""
    probed, passes = ran.probed(), []
    probed.workspace.config = replace(probed.workspace.config, cache_dir=str(tmp_path))

    def see(module, inputs, given):
        state = given["anchoring"]
        if not state.keep:  # the prefix's pass
            passes.append((state.layout.tokens.tolist(), len(state.layout.reads) * state.edit.lanes))

    probed.workspace.checkpoint.decoder.model.register_forward_pre_hook(see, with_kwargs=True)
    return probed, passes


@pytest.mark.parametrize("with_studies", [False, True])
def test_n_cells_take_n_plus_one_passes_in_the_same_batches(ran, tmp_path, with_studies):
    (probed, passes), (_, late) = fresh(ran, tmp_path), ran.job.cuts
    probed.keeps_cut_activations = with_studies
    cells = [Cut(), replace(late, anchor="random"), Cut(anchor="subject", mode="renormalize")]
    tables = [measure.run(probed, cell).table for cell in cells]
    assert sum(rows for _, rows in passes) == 4 * len(probed.examples)
    assert passes == 4 * passes[: len(passes) // 4]
    for table in tables:
        assert table.p_clean.tolist() == pytest.approx(tables[0].p_clean.tolist(), abs=1e-12)
        assert (table.p_clean - table.p_cut).abs().max() > 0.1


def test_a_cell_gets_its_own_lane_if_the_saved_uncut_pass_rounds_otherwise(ran, tmp_path, caplog):
    (probed, _), (_, late) = fresh(ran, tmp_path), ran.job.cuts
    first = probed.workspace.checkpoint.decoder.layers[0]
    with first.mlp.register_forward_hook(lambda _, __, output: output * 1.01):
        measure.run(probed, Cut())
    table, saved = measure.run(probed, late).table, ran.folder.cut(late.name).read()
    assert "runs again beside an uncut copy" in caplog.text
    assert (table.p_clean - saved.p_clean)[table.layer == 0].abs().max() < 1e-3


def test_an_aligned_knockout_equals_the_reference_and_refuses_an_earlier_cut():
    rows, decoder = some_rows(), adopt(tiny_model())
    close(decoder.read(rows, "mlp", AlignedKnockout(range(4), start=3))[0], literal(tiny_model(), rows))
    with pytest.raises(UserError, match="before position 4"):
        decoder.read(rows, "mlp", AlignedKnockout(range(4), start=4))
