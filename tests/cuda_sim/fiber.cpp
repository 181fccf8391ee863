#include "fiber.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#ifdef SIM_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

#ifdef __x86_64__
// swapcontext makes a system call for the signal mask, which costs many times the switch itself.
extern "C" void sim_swap_stacks(void** save, void* load);
asm(R"(
    .pushsection .text
    .hidden sim_swap_stacks
    .globl sim_swap_stacks
    .type sim_swap_stacks, @function
sim_swap_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .size sim_swap_stacks, . - sim_swap_stacks
    .popsection
)");
#endif

namespace sim {
namespace {

constexpr size_t STACK_BYTES = 256 << 10, GUARD_BYTES = 64 << 10;

Fiber *leaving, *entering;

char* map_stack() {
    void* memory = mmap(nullptr, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED || mprotect(memory, GUARD_BYTES, PROT_NONE) != 0) {
        perror("cuda-sim: no memory for a thread's stack");
        abort();
    }
    return static_cast<char*>(memory) + GUARD_BYTES;
}

}  // namespace

void Fiber::prepare(void (*entry)(), unsigned index) {
    entry_ = entry;
    if (!stack_) {
        stack_ = map_stack();
        stack_size_ = STACK_BYTES - index % 64 * 320;
    }
    char* bottom = static_cast<char*>(const_cast<void*>(stack_));
#ifdef SIM_ADDRESS_SANITIZER
    // The frames of the last run never returned, so their red zones are still marked.
#ifdef __x86_64__
    char* used = stack_pointer_ ? static_cast<char*>(stack_pointer_) : bottom;
#else
    char* used = bottom;
#endif
    __asan_unpoison_memory_region(used, bottom + stack_size_ - used);
#endif
#ifdef __x86_64__
    // The frame as sim_swap_stacks leaves it: six registers, the address to return to, and a null that
    // ends back traces.
    void** frame = reinterpret_cast<void**>(bottom + stack_size_) - 8;
    frame[5] = frame[7] = nullptr;
    frame[6] = reinterpret_cast<void*>(&start);
    stack_pointer_ = frame;
#else
    getcontext(&context_);
    context_.uc_stack.ss_sp = bottom;
    context_.uc_stack.ss_size = stack_size_;
    makecontext(&context_, start, 0);
#endif
}

void Fiber::switch_to(Fiber& next) {
    leaving = this;
    entering = &next;
#ifdef SIM_ADDRESS_SANITIZER
    __sanitizer_start_switch_fiber(nullptr, next.stack_, next.stack_size_);
#endif
#ifdef __x86_64__
    sim_swap_stacks(&stack_pointer_, next.stack_pointer_);
#else
    swapcontext(&context_, &next.context_);
#endif
    arrive();
}

void Fiber::start() {
    entering->arrive();
    entering->entry_();
}

void Fiber::arrive() {
#ifdef SIM_ADDRESS_SANITIZER
    // This is also how the launching thread's stack becomes known.
    __sanitizer_finish_switch_fiber(nullptr, &leaving->stack_, &leaving->stack_size_);
#endif
}

}  // namespace sim
