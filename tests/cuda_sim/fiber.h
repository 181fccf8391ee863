// Stacks, and switching between them.
#pragma once

#include <stddef.h>

#ifndef __x86_64__
#include <ucontext.h>
#endif

namespace sim {

// A fiber that was never prepared has no stack of its own. It stands for the host thread that switches
// away from it.
class Fiber {
public:
    // The next switch to this fiber calls `entry`, which must leave by a switch. `index` spreads
    // the stacks' tops over the cache's sets.
    void prepare(void (*entry)(), unsigned index);
    // Called on the running fiber. Returns when another switches back to it.
    void switch_to(Fiber& next);

private:
    static void start();
    void arrive();

    void (*entry_)() = nullptr;
    const void* stack_ = nullptr;
    size_t stack_size_ = 0;
#ifdef __x86_64__
    void* stack_pointer_ = nullptr;
#else
    ucontext_t context_;
#endif
};

}  // namespace sim
