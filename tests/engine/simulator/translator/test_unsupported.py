"""What the translator does not implement is refused by name, never ignored."""

import pytest

from opparity.simulator.translator import Unsupported, translate
from tests.support.simulator import HEAD, kernel


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("wgmma.fence.sync.aligned", "wgmma.fence.sync.aligned"),
        ("max.xorsign.abs.f32 r, r, r", "max.xorsign.abs.f32"),
        ("max.f32 r, r, r, r", "max.f32 with 4 operands"),
        ("prmt.b32.f4e r, r, r, r", "prmt.b32.f4e"),
        ("ld.shared::cluster.u32 r, [r]", "ld.shared::cluster.u32"),
        ("cvt.pack.sat.u16.s32 r, r, r", "cvt.pack.sat.u16.s32 with 3 operands"),
        ("bar.sync 1, 64", "bar.sync for a part of a block"),
        ("bar.arrive 1, 64", "bar.arrive"),
        ("fence.proxy.async", "fence.proxy.async"),
        ("mov.u32 r, %clusterid.x", "the special register %clusterid.x"),
        ("call.uni malloc, ()", "a call of the external function malloc"),
        ("p: .callprototype ()_ ()", "calls through function pointers"),
        (".reg .b128 wide", "the declaration `.reg .b128 wide`"),
        (
            "mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32 {r}, {r}, {r}, {r}",
            "mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32",
        ),
    ],
)
def test_a_statement_is_named(statement, name):
    with pytest.raises(Unsupported) as refusal:
        translate(kernel("", f".reg .b32 r; {statement};"), "test")
    assert refusal.value.name == name


def test_a_directive_is_named():
    with pytest.raises(Unsupported, match=r"\.reqnctapercluster"):
        translate(f"{HEAD}.entry test() .reqnctapercluster 2 {{ ret; }}", "test")


def test_another_kernel_of_the_module_does_not_matter():
    ptx = kernel("", "") + ".entry other() { .reg .b128 wide; pmevent 1; }"
    assert "opparity_sim_kernel" in translate(ptx, "test")
