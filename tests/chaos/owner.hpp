#pragma once

#include "chaos/member.hpp"

namespace peerlane::test::chaos {

/// Offers some pages of the buffer, takes them back at a random moment, checks what has arrived, and poisons
/// them.
void make_offer(Member& member, Stall& stall, Buffer& buffer, Dice& dice);

}  // namespace peerlane::test::chaos
