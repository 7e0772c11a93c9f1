"""The Triton body of the scan.

A program takes ROWS rows over one chunk of time, STEPS steps at a time from the chunk's end. The arrays'
inner axis has stride 1. Its length and the outer strides arrive divided by ALIGN, which tells the compiler
when it may use wide loads without specialising on any size.
"""

# Triton's decorators and its `constexpr` are opaque to mypy.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

import triton
import triton.language as tl

SIZES = [
    "rewards_stride",
    "values_stride",
    "next_values_stride",
    "log_ratios_stride",
    "terminated_stride",
    "truncated_stride",
    "rows",
    "steps",
    "chunks",
    "blocks",
    "n",
]


@triton.jit(do_not_specialize=SIZES)
def scan_kernel(
    rewards,
    values,
    next_values,
    log_ratios,
    terminated,
    truncated,
    out,
    second_out,
    carries,
    gamma: tl.float64,
    lam: tl.float64,
    rho_max: tl.float64,
    c_max: tl.float64,
    n: tl.int64,
    rewards_stride: tl.int64,
    values_stride: tl.int64,
    next_values_stride: tl.int64,
    log_ratios_stride: tl.int64,
    terminated_stride: tl.int64,
    truncated_stride: tl.int64,
    rows: tl.int64,
    steps: tl.int64,
    chunks: tl.int64,
    blocks: tl.int64,
    KIND: tl.constexpr,
    TIME_MAJOR: tl.constexpr,
    ALIGN: tl.constexpr,
    ROWS: tl.constexpr,
    STEPS: tl.constexpr,
    STAGES: tl.constexpr,
    SUMMARISE: tl.constexpr,
):
    """Scan a chunk of `blocks` blocks, given y at the start of each chunk in `carries` [rows, chunks].

    With SUMMARISE, write only the chunk's own offset and decay, to `out` and `second_out` [rows, chunks].
    """
    WIDE: tl.constexpr = tl.float64 if rewards.dtype.element_ty == tl.float64 else tl.float32
    out_stride = rows if TIME_MAJOR else steps
    rows = rows * (ALIGN if TIME_MAJOR else 1)
    steps = steps * (1 if TIME_MAJOR else ALIGN)
    chunk = (tl.program_id(0) % chunks.to(tl.int32)).to(tl.int64)
    row_ids = (tl.program_id(0) // chunks.to(tl.int32)).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    # Triton's reverse scan costs many shuffles, so steps are loaded backwards and scanned forwards. Those of
    # one wide load stay in order, and are turned round in registers.
    GROUP: tl.constexpr = 1 if TIME_MAJOR else ALIGN
    row, lane = row_ids[:, None], tl.arange(0, STEPS)[None, :]
    lane = (STEPS - GROUP - lane // GROUP * GROUP) + lane % GROUP
    trace, blend = tl.full((), gamma * lam, WIDE), tl.full((), gamma * (1 - lam), WIDE)
    gamma, lam = tl.full((), gamma, WIDE), tl.full((), lam, WIDE)
    rho_max, c_max = tl.full((), rho_max, WIDE), tl.full((), c_max, WIDE)

    carry, total_decay = tl.zeros((ROWS,), WIDE), tl.full((ROWS,), 1, WIDE)
    if not SUMMARISE and KIND != "n_step":
        carry = tl.load(
            carries + row_ids * chunks + chunk + 1, row_ids < tl.where(chunk + 1 < chunks, rows, 0), 0
        )
        carry = carry.to(WIDE)
    for block in tl.range(blocks.to(tl.int32), num_stages=STAGES):
        start = ((chunk + 1) * blocks - 1 - block) * STEPS
        # Addresses need 64 bits; masks are cheaper in 32, so they count from the block's start.
        t, left = start + lane, tl.minimum(steps - start, 2**30).to(tl.int32)
        inside, followed = (row < rows) & (lane < left), (row < rows) & (lane < left - 1)
        outer, inner = (t * ALIGN, row) if TIME_MAJOR else (row * ALIGN, t)
        place = outer * out_stride + inner

        if KIND == "n_step":
            # Add up each window from its near end. It bootstraps once, from the step at which it stopped.
            reward_at = rewards + outer * rewards_stride + inner
            dead_at = terminated + outer * terminated_stride + inner
            late_at = truncated + outer * truncated_stride + inner
            result, reach, weight = (
                tl.zeros((ROWS, STEPS), WIDE),
                tl.zeros((ROWS, STEPS), WIDE),
                tl.full((), 1, WIDE),
            )
            last, running, room = tl.zeros((ROWS, STEPS), tl.int32), inside, tl.where(inside, left - lane, 0)
            for k in range(n.to(tl.int32)):
                running &= k < room
                r = tl.load(reward_at + k * _onward(rewards_stride, TIME_MAJOR, ALIGN), k < room).to(WIDE)
                dead = tl.load(dead_at + k * _onward(terminated_stride, TIME_MAJOR, ALIGN), k < room)
                late = tl.load(late_at + k * _onward(truncated_stride, TIME_MAJOR, ALIGN), k < room)
                result, weight = tl.where(running, result + weight * r, result), weight * gamma
                reach, last = tl.where(running, weight, reach), tl.where(running, k, last)
                running &= (dead | late) == 0
            dead = tl.load(dead_at + last * _onward(terminated_stride, TIME_MAJOR, ALIGN), inside, 0)
            reached_at = next_values + outer * next_values_stride + inner
            reached = tl.load(reached_at + last * _onward(next_values_stride, TIME_MAJOR, ALIGN), inside, 0)
            result += reach * tl.where(dead != 0, 0, reached.to(WIDE))
            tl.store(out + place, result, inside)
        else:
            r = tl.load(rewards + outer * rewards_stride + inner, inside, 0).to(WIDE)
            if KIND != "discounted" and KIND != "td_lambda":
                v = tl.load(values + outer * values_stride + inner, inside, 0).to(WIDE)
            if KIND == "linear":
                offset, decay, linked = r, v, followed
            else:
                dead = tl.load(terminated + outer * terminated_stride + inner, inside, 0) != 0
                late = tl.load(truncated + outer * truncated_stride + inner, inside, 0) != 0
                linked = ~(dead | late) & followed
                # A plain return needs next_values only where it is cut short, so the rest stay unread.
                needed = inside & ~(linked | dead) if KIND == "discounted" else inside
                reached = tl.load(next_values + outer * next_values_stride + inner, needed, 0).to(WIDE)
                reached = tl.where(dead, 0, reached)
                one_step = r + gamma * reached
            if KIND == "gae":
                offset, decay = one_step - v, trace
            elif KIND == "discounted":
                offset, decay = one_step, gamma
            elif KIND == "td_lambda":
                offset, decay = r + tl.where(linked, blend, gamma) * reached, trace
            elif KIND != "linear":
                ratio = tl.exp(tl.load(log_ratios + outer * log_ratios_stride + inner, inside, 0).to(WIDE))
                # V-trace scans targets - values. Retrace scans c (G - q), and reads G off the next step's.
                c = _clip(ratio, c_max) if KIND == "vtrace" else lam * _clip(ratio, 1)
                rho = _clip(ratio, rho_max) if KIND == "vtrace" else c
                offset, decay = rho * (one_step - v), gamma * c

            offset, decay = _turn(offset, GROUP), _turn(tl.where(linked, decay, 0), GROUP)
            if SUMMARISE or (KIND != "vtrace" and KIND != "retrace"):
                offset, decay = tl.associative_scan((offset, decay), 1, _compose)
            else:
                nothing = tl.zeros((ROWS, STEPS), WIDE)
                offset, decay, tail_offset, tail_decay = tl.associative_scan(
                    (offset, decay, nothing, nothing + 1), 1, _compose_with_tail
                )
                following = _turn(_apply(tail_offset, tail_decay, carry[:, None]), GROUP)
            y = _turn(_apply(offset, decay, carry[:, None]), GROUP)

            if SUMMARISE:
                first_decay = _first(_turn(decay, GROUP), lane)
                total_decay = tl.where(first_decay == 0, 0, first_decay * total_decay)
            elif KIND == "vtrace":
                far, near = (outer + ALIGN, inner) if TIME_MAJOR else (outer, inner + 1)
                following += tl.load(values + far * values_stride + near, followed, 0).to(WIDE)
                tl.store(out + place, y + v, inside)
                reached = tl.where(linked, following, reached)
                tl.store(second_out + place, rho * (r + gamma * reached - v), inside)
            elif KIND == "retrace":
                tl.store(out + place, one_step + gamma * tl.where(linked, following, 0), inside)
            else:
                tl.store(out + place, y, inside)
            if SUMMARISE or block + 1 < blocks:
                carry = _first(y, lane)

    if SUMMARISE:
        tl.store(out + row_ids * chunks + chunk, carry, row_ids < rows)
        tl.store(second_out + row_ids * chunks + chunk, total_decay, row_ids < rows)


@triton.jit
def _onward(stride, TIME_MAJOR: tl.constexpr, ALIGN: tl.constexpr):
    """How many elements lie from one step to the next."""
    return stride * ALIGN if TIME_MAJOR else 1


@triton.jit
def _apply(offset, decay, later):
    return tl.where(decay == 0, offset, offset + decay * later)


@triton.jit
def _compose(later_offset, later_decay, offset, decay):
    return tl.where(decay == 0, offset, offset + decay * later_offset), tl.where(
        decay == 0, decay, decay * later_decay
    )


@triton.jit
def _compose_with_tail(later_offset, later_decay, _offset, _decay, offset, decay, tail_offset, tail_decay):
    """Also compose each run without its first step, which gives y[t+1] with no shift across threads."""
    offset, decay = _compose(later_offset, later_decay, offset, decay)
    tail_offset, tail_decay = _compose(later_offset, later_decay, tail_offset, tail_decay)
    return offset, decay, tail_offset, tail_decay


@triton.jit
def _clip(value, ceiling):
    """The smaller of the two, keeping a NaN."""
    return tl.where(value > ceiling, ceiling, value)


@triton.jit
def _first(block, lane):
    return tl.sum(tl.where(lane == 0, block, 0), 1)


@triton.jit
def _turn(block, GROUP: tl.constexpr):
    """Reverse each group of 1 or 4 steps."""
    if GROUP == 4:
        even, odd = tl.split(tl.reshape(block, (block.shape[0], block.shape[1] // 4, 2, 2)))
        first, third = tl.split(even)
        second, fourth = tl.split(odd)
        block = tl.reshape(tl.join(tl.join(fourth, second), tl.join(third, first)), block.shape)
    return block
