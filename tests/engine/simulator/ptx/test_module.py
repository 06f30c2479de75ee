"""Parsing a module."""

from opparity.simulator.ptx import Module
from opparity.simulator.ptx.syntax import Location
from tests.support.simulator import HEAD, kernel


def test_a_name_means_the_innermost_declaration():
    body = """
        .reg .b32 %r<3>;
        mov.u32 %r1, 1;
        { .reg .b32 %r1; again: mov.u32 %r1, %r2; bra again; }
        { again: mov.u32 %r1, %r2; bra again; }
    """
    outer, inner, first_branch, last, second_branch, _ = (
        Module(kernel("", body)).function("test").instructions
    )
    assert outer.operands[0] == last.operands[0] != inner.operands[0]
    assert inner.operands[1] == last.operands[1]
    assert first_branch.operands != second_branch.operands


def test_a_line_of_a_header_is_put_down_to_the_caller():
    body = """
        .loc 1 7 3
        .loc 2 20 1, function_name $L__info_string0, inlined_at 1 7 3
        trap;
        .loc 3 500 9, function_name $L__info_string1, inlined_at 2 20 1
        .loc 4 90 1, function_name $L__info_string2, inlined_at 3 500 9
    """
    files = """
        .file 1 "/src//op.cu"
        .file 2 "/src/cuda/reduce.cuh"
        .file 3 "/env/nvidia/cu13/bin/..//include/cccl/cub/block/block_reduce.cuh"
        .file 4 "/env/nvidia/cu13/bin/..//include/sm_30_intrinsics.hpp"
    """
    own, library = Module(kernel("", body) + files).function("test").instructions
    assert own.location == Location("/src/cuda/reduce.cuh", 20)
    assert library.location == Location("/src/cuda/reduce.cuh", 20, in_library=True)


def test_variables():
    module = Module(
        f"""{HEAD}
        // .global .u32 commented;
        .const .align 8 .u16 table[2][3] = {{{{1, 2, 3}}, {{4}}}};
        .extern .shared .align 16 .b8 dynamic[];
        """
    )
    table, dynamic = module.variable("table"), module.variable("dynamic")
    assert (table.space, table.size, table.alignment) == ("const", 12, 8)
    assert (dynamic.size, dynamic.external) == (0, True)
    assert module.variable("commented") is None
