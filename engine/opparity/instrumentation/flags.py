"""The compiler's flags for the instrumented build. They come after the user's own."""

from collections.abc import Iterator

# g++ does not instrument the builtins behind some of x86's intrinsics, so macros of the same names
# add the accesses. A macro is not expanded within itself, and so can still call its builtin.
_READ = "__builtin___tsan_read_range"
_PARTIAL_LOADS = {"loadhps": 8, "loadlps": 8, "loadhpd": 8, "loadlpd": 8}
_WHOLE_LOADS = {"lddqu": 16, "lddqu256": 32, "movntdqa": 16, "movntdqa256": 32}
_WHOLE_LOADS |= {"vbroadcastss": 4, "vbroadcastss256": 4, "vbroadcastsd256": 8}
_WHOLE_LOADS |= {"vbroadcastf128_ps256": 16, "vbroadcastf128_pd256": 16}
_STREAMED = ("ps", "pd", "dq", "ps256", "pd256", "dq256", "ps512", "pd512", "dq512", "i", "i64")
_MASKED_BY_SIGN = [kind + width for kind in ("ps", "pd", "d", "q") for width in ("", "256")]
_MASKED_BY_BITS = [
    f"{kind}{width}_mask"
    for kind in ("ups", "upd", "aps", "apd", "dquqi", "dquhi", "dqusi", "dqudi")
    for width in (128, 256, 512)
]
_GATHERS = "siv2df siv4df siv4sf siv8sf siv2di siv4di siv4si siv8si div2df div4df div4sf div2di"
_GATHERS += " div4di div4si div4sf256 div4si256"


def _each_lane(vector: str, condition: str, statement: str) -> str:
    lanes = f"int(sizeof({vector})/sizeof(({vector})[0]))"
    return f"for(int __l=0;__l<{lanes};++__l)if({condition}){{{statement};}}"


def _intrinsics() -> Iterator[tuple[str, str, str]]:
    """Yields each builtin's name, its parameters, and its statements. `@` stands for its call."""
    for name, size in _WHOLE_LOADS.items():
        yield name, "p", f"{_READ}((void*)(p),{size});@;"
    for name, size in _PARTIAL_LOADS.items():
        yield name, "v,p", f"{_READ}((void*)(p),{size});@;"
    for name in _STREAMED:
        yield f"movnt{name}", "p,v", "auto __e=(v);*(decltype(__e)*)(p)=__e;"
    store = "auto __e=(v)[__l];((decltype(__e)*)(p))[__l]=__e"
    for name in _MASKED_BY_SIGN:
        load = f"{_READ}((char*)(p)+__l*sizeof((m)[0]),sizeof((m)[0]))"
        yield f"maskload{name}", "p,m", _each_lane("m", "(m)[__l]<0", load) + "@;"
        yield f"maskstore{name}", "p,m,v", _each_lane("m", "(m)[__l]<0", store)
    for name in _MASKED_BY_BITS:
        load = f"{_READ}((char*)(p)+__l*sizeof((v)[0]),sizeof((v)[0]))"
        yield f"load{name}", "p,v,m", _each_lane("v", "(m)>>__l&1", load) + "@;"
        yield f"store{name}", "p,v,m", _each_lane("v", "(m)>>__l&1", store)
    for name in _GATHERS.split():
        # Here the arguments are the user's own expressions, which must be evaluated once.
        copies = "auto __p=(p);auto __i=(i);auto __m=(m);constexpr int __n=sizeof(__m[0]);"
        is_set = "__l*__n<sizeof(__m)&&((signed char*)&__m)[__l*__n+__n-1]<0"
        loads = _each_lane("__i", is_set, f"{_READ}((char*)__p+__i[__l]*long(s),__n)")
        call = f"__builtin_ia32_gather{name}(v,__p,__i,__m,s);"
        yield f"gather{name}", "v,p,i,m,s", copies + loads + call


def _macro(name: str, parameters: str, statements: str) -> str:
    call = f"__builtin_ia32_{name}({parameters})"
    return f"-D{call}=({{{statements.replace('@', call)}}})"


COMPILE_FLAGS = [
    # Unoptimised, it makes exactly the accesses that the source does, and compiles quickly.
    *("-O0", "-g1", "-fno-lto"),
    *("-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0"),
    # Local and static arrays are not the allocator's, so only the compiler knows their bounds.
    *("-fsanitize=bounds", "-fstack-protector-strong"),
    *(f"-fno-builtin-{name}" for name in ("memcpy", "memmove", "memset", "memcmp")),
    *(_macro(*each) for each in _intrinsics()),
]
# An optimiser often takes an uninitialised variable for 0, which hides it. g++ 12 added this flag.
FILL_LOCALS, FILL_LOCALS_SINCE = "-ftrivial-auto-var-init=pattern", 12
